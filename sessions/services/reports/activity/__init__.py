"""What sessions are doing: lists, profiles, and their requests' health."""

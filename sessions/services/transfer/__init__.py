"""Sessions in and out: import, export, verification and backup."""

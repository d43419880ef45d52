"""A request on its way through: admitted, placed on a branch, sent, and its reply taken in."""

"""Policy layers, models' windows and prices, and upstreams."""

"""What to serve and measure."""

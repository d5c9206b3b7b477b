"""What every layer of the daemon may use."""

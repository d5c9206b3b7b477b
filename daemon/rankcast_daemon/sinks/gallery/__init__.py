"""A run's `index.html`. `rows` turns events into data, `feed` stores it, and `assets/` shows it in the browser."""

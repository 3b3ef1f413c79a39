"""What is kept between runs: the history and the baseline files."""

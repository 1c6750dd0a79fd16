"""Finding runs: the filter and sort language, compiled to bound SQL."""

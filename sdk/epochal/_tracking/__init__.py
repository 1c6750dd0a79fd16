"""What a training script calls: `init`, and the run that it returns."""

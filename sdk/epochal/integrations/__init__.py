"""Lightning, Hugging Face and TensorBoard scripts on Epochal. These modules use only the public SDK."""

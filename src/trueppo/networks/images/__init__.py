"""Networks that read one image, and the kernels that speed them up on game frames."""

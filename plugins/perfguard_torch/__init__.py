"""torch.profiler on CPU and CUDA as a backend."""

"""Code shared by fal, Replicate and ComfyUI, which run many models with different fields behind one queue."""

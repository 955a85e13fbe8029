"""What fal, Replicate and ComfyUI share: many models behind one queue, each with fields of its own."""

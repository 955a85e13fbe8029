"""An adapter that runs a workflow on your own ComfyUI server."""

from ._model import comfyui_model

__all__ = ["comfyui_model"]

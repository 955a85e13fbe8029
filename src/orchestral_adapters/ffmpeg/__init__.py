"""Media operations on stored assets, done by ffmpeg. Needs the `ffmpeg` extra."""

from ._ops import FfmpegOps, MediaInfo

__all__ = ["FfmpegOps", "MediaInfo"]

"""Edits stored video, audio and images with ffmpeg. It needs the `ffmpeg` extra."""

from ._ops import FfmpegOps, MediaInfo

__all__ = ["FfmpegOps", "MediaInfo"]

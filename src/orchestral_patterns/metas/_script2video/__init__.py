"""Turns a script into a video with several shots and consistent characters."""

"""Adapters for providers, local models, fakes, ffmpeg and stores. Import the module that you need."""

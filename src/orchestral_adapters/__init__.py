"""What the library calls: providers, local models, fakes, ffmpeg and stores. Import the module that you need."""

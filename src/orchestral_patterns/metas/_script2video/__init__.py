"""A script as a film: cast, shots, portraits, frames, clips."""

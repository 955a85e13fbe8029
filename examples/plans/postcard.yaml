# yaml-language-server: $schema=../../schemas/plan.schema.json
description: A moving postcard of a place, and a spoken greeting to go with it.

parameters:
  place:
    description: Where the postcard is from, such as "a harbour in Norway".
  shape:
    enum: [16:9, 9:16, 1:1]
    default: 16:9

steps:
  - id: scene
    pattern: text-generation
    input:
      system: >-
        Describe one view of this place for an illustrator, in two sentences.
        Name the light, the colours and one thing that moves.
      prompt: $input.place

  - id: greeting
    pattern: text-generation
    input:
      system: Write a postcard greeting from this place, in at most 20 words. Reply with the greeting alone.
      prompt: $input.place

  - id: still
    pattern: text-to-image
    input:
      prompt: $scene.text
      aspectRatio: $input.shape
    retry: {kind: fixed, maxAttempts: 2, delayMs: 1000}

  - id: clip
    pattern: image-to-video
    input:
      prompt: A slow, steady push in.
    assets:
      startFrame: $still.assets[0]

  - id: voice
    pattern: text-to-speech
    input:
      text: $greeting.text

output:
  assets:
    - from: $clip.assets[0]
      label: clip
    - from: $voice.assets[0]
      label: voice
  values:
    greeting: $greeting.text

"""A run of each meta that succeeds, for a `Harness`. Tests change one thing about it."""

YES = {"confirmed": True}
CAST = [{"name": "Ann", "refs": ["image_1"]}]
SOURCE = [{"slot": "source", "assetId": "A", "modality": "image"}]


def shots(*descriptions):
    return {
        "storyboard": [
            {"idx": i, "is_last": False, "cam_idx": i, "visual_desc": text, "audio_desc": ""}
            for i, text in enumerate(descriptions)
        ]
    }


def cameras(*parents):
    items = [
        {"cam_idx": i, "parent_cam_idx": parent, "parent_shot_idx": parent, "is_parent_fully_covers_child": True}
        for i, parent in enumerate(parents)
    ]
    return {"tag": "tg", "has": ["cameraTreeConstruction"], "json": {"camera_parent_items": items}}


def keyframes(i):
    frames = {"ff_desc": f"~f{i}~", "ff_vis_char_idxs": [0], "lf_desc": "", "lf_vis_char_idxs": []}
    plan = {**frames, "motion_desc": f"~m{i}~", "variation_type": "small"}
    return {"tag": "tg", "has": ["shotVisualDecomposition", f"v{i}"], "json": plan}


def character(i):
    return {"idx": i, "identifierInScene": f"~n{i}~", "staticFeatures": "", "dynamicFeatures": "", "isVisible": True}


SCENARIOS = {
    "caption": {
        "pattern": "meta_image-to-image-via-caption",
        "input": {"editPrompt": "~edit~"},
        "assets": SOURCE,
        "script": [{"tag": "i2t", "text": "~cap~"}],
    },
    "best": {
        "pattern": "meta_image-best-of-n",
        "input": {"innerPatternId": "text-to-image", "innerInput": {"prompt": "~p~"}, "n": 3, "targetDescription": "x"},
        "script": [{"tag": "i2t", "json": {"best_image_index": 1, "reason": "why"}}],
    },
    "pack": {
        "pattern": "meta_product-photo-pack",
        "input": {"brief": "mug"},
        "answers": [YES],
        "script": [{"tag": "tg", "json": {"slots": [{"name": "n", "prompt": f"~p{i}~"} for i in range(10)]}}],
    },
    "ad": {
        "pattern": "meta_product-ad-short",
        "input": {"brief": "mug", "variantCount": 3, "withMusic": True},
        "answers": [{"pick": 1}],
        "script": [{"tag": "tg", "json": {"prompts": [f"~p{i}~" for i in range(20)]}}],
    },
    "ugc": {
        "pattern": "meta_ugc-testimonial",
        "input": {"product": "mug"},
        "answers": [YES],
        "script": [
            {"tag": "tg", "json": {"script": "~say~", "shots": [{"motion": f"~m{i}~"} for i in range(10)]}},
            {"tag": "asr", "segments": [{"startSecond": 0, "endSecond": 2.3, "text": "hi"}]},
        ],
    },
    "explainer": {
        "pattern": "meta_explainer-short",
        "input": {"topic": "tides"},
        "answers": [{"values": {}}, YES],
        "script": [
            {
                "tag": "tg",
                "json": {"scenes": [{"type": "hook", "narration": f"~n{i}~", "visual": f"~v{i}~"} for i in range(10)]},
            }
        ],
    },
    "storyboard": {
        "pattern": "meta_storyboard",
        "input": {"scene": "a walk", "characters": CAST},
        "sessionId": "s",
        "ledger": ["L1"],
        "answers": [YES],
        "script": [
            {"tag": "tg", "json": shots("~v0~ <Ann>", "~v1~ <Ann>")},
            {"tag": "i2t", "json": {"best_image_index": 0, "reason": "why"}},
        ],
    },
    "film": {
        "pattern": "meta_script2video",
        "input": {"sceneScript": "a walk", "characters": [character(0), character(1)]},
        "answers": [YES],
        "script": [
            {"tag": "tg", "has": ["storyboardDesign"], "json": shots("~v0~", "~v1~")},
            cameras(None, 0),
            keyframes(0),
            keyframes(1),
        ],
    },
}


def scenario(name, *rules, input=None, **changes):
    """The scene with rules ahead of its own, more input, and other keys replaced or, with `None`, removed."""
    given = SCENARIOS[name] | changes
    given |= {"script": [*rules, *given["script"]], "input": given["input"] | (input or {})}
    return {key: value for key, value in given.items() if value is not None}

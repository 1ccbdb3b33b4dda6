"""The attention that `pointing` asks for, from a transformers model."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence

from vps.models.local.engine import Job
from vps.models.local.general.batch import Row
from vps.models.local.general.encoding import has_tiles
from vps.models.local.general.features import joined
from vps.models.local.pointing import attention_gain, name_tokens, pointing_layers


def attention_maps(
    model: Any, processor: Any, rows: Mapping[Job, Row]
) -> dict[Job, list[list[float]]]:
    """A pass of its own, because the fast attention kernels keep no weights."""
    places = {
        job: found
        for job, row in rows.items()
        if job.about and len(job.shown) == 1 and has_tiles(processor)
        if row.inputs["pixel_values"].shape[1] == 1
        if (found := name_tokens(job.text, job.about, processor.tokenizer.backend_tokenizer))
    }
    if not places:
        return {}
    ids = pad_sequence([rows[job].ids for job in places], batch_first=True).to(model.device)
    features = joined([rows[job].views[0] for job in places])
    model.set_attn_implementation({"text_config": "eager"})
    try:
        layers = model.base_model(
            ids, mm_encoder_outputs=features, output_attentions=True
        ).attentions
    finally:
        model.set_attn_implementation({"text_config": "sdpa"})
    maps = {}
    for index, (job, found) in enumerate(places.items()):
        words = [len(rows[job].ids) + place for place in found]
        weights = torch.cat([layers[at][index][:, words] for at in pointing_layers(len(layers))])
        seen = weights[..., ids[index] == model.config.image_token_id].transpose(0, 1)
        maps[job] = attention_gain(seen.float().cpu().numpy())
    return maps

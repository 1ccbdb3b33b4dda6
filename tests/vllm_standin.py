"""A server that keeps vLLM's documented contract for token ids and for LoRA adapters.

It renders each request with the model's own processor, as vLLM does. What it "samples" is the
text that `say(seen)` returns.
"""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from standin import Raw, error, parts_of, standin

from vps.models.local.general.encoding import encode
from vps.models.local.general.pretrained import load_processor


def prompt_ids(processor, seen):
    messages = []
    for message in json.loads(json.dumps(seen.messages)):
        parts = [{"type": "image"} if "image_url" in part else part for part in parts_of(message)]
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.loads(call["function"]["arguments"])
        messages.append(message | {"content": parts, "reasoning_content": message.get("reasoning")})
    text = processor.tokenizer.apply_chat_template(
        messages,
        tools=seen.body.get("tools"),
        chat_template=processor.chat_template,
        add_generation_prompt=True,
        tokenize=False,
        **seen.body.get("chat_template_kwargs", {}),
    )
    return encode(processor, text, [*map(np.asarray, seen.images)])["input_ids"][0].tolist()


@contextmanager
def vllm(folder, say):
    """The server also has `adapters` by name, and switches for the faults that vLLM can have."""
    processor = load_processor(folder)

    async def answer(seen):
        body = seen.body
        if body["model"] not in ("base", *server.adapters):
            return error(404, f"The model `{body['model']}` does not exist.")
        whole = processor.tokenizer.encode(say(seen) + processor.tokenizer.eos_token)
        ids = whole[: body["max_tokens"]]
        adapted = body["model"] != "base" and not server.ignores_adapters
        choice = {"message": {"content": processor.tokenizer.decode(ids, skip_special_tokens=True)}}
        choice["finish_reason"] = "stop" if ids == whole else "length"
        reply = {"choices": [choice]}
        if body.get("logprobs"):
            choice["logprobs"] = {"content": [{"logprob": -0.5 if adapted else -1}] * len(ids)}
        if body.get("return_token_ids"):
            choice["token_ids"] = ids
            reply["prompt_token_ids"] = server.alter_prompt(prompt_ids(processor, seen))
        return Raw(200, reply)

    async def route(path, headers, content):
        if not (path.endswith("load_lora_adapter") and server.updates_adapters):
            return await usual(path, headers, content)
        asked = json.loads(content)
        name = asked["lora_name"]
        if path == "/v1/unload_lora_adapter":
            if not server.adapters.pop(name, None):
                return error(404, f"The lora adapter '{name}' cannot be found.")
            return Raw(200, f"Success: LoRA adapter '{name}' removed successfully.")
        if name in server.adapters:
            return error(400, f"The lora adapter '{name}' has already been loaded.")
        server.adapters[name] = Path(asked["lora_path"], "adapter_model.safetensors").read_bytes()
        return Raw(200, f"Success: LoRA adapter '{name}' added successfully.")

    with standin(answer, name="base") as server:
        server.adapters, server.alter_prompt = {}, lambda ids: ids
        server.ignores_adapters, server.updates_adapters = False, True
        usual, server._route = server._route, route
        yield server

"""A model whose weights are set by formula and not trained, and which a real server runs very fast.

It has one layer and one attention head. The head finds the last cue in the prompt, and the model says that cue's line.
The server's template, tokenizer, tool-call parser, stream, window and cache are all real.
"""

import json
import math
from itertools import pairwise

import gguf
import numpy as np

from sessions import vocab

WIDTH = 64
TRAINED_WINDOW = 32_768
WORDS = 12_000  # the commonest of tiktoken's, so that the server counts somewhat more tokens than foldctl does
END = "<|im_end|>"
CONTROLS = ("<unk>", "<s>", END, "<|im_start|>")
# The first dimensions of an embedding. Each cue and each piece of a line has one of its own after these.
ANY = 0
IS_CUE = 1
SHARPNESS = 60  # of the head's queries and keys: a cue outweighs one that came 30 tokens earlier many times over
CERTAIN = 40  # a logit that no usual temperature or penalty overcomes


def call(name, **arguments):
    """The pieces of a tool call, as the tests' templates write one."""
    spelled = json.dumps({"name": name, "arguments": arguments})
    middle = spelled.index(name) + len(name) - 1  # within the name, so that both pieces are this tool's alone
    return [f"<tool_call>\n{spelled[:middle]}", f"{spelled[middle:]}\n</tool_call>"]


def write(path, lines):
    """`lines` maps each cue to the pieces of what the model then says. Each piece is one token."""
    kind = gguf.TokenType
    tokens = [(name, kind.CONTROL) for name in CONTROLS]
    tokens += [(f"<0x{byte:02X}>", kind.BYTE) for byte in range(256)]
    tokens += [(word, kind.NORMAL) for word in _words()]
    tokens += [(cue, kind.USER_DEFINED) for cue in lines]
    said = {}
    for cue, pieces in lines.items():
        said[cue] = range(len(tokens), len(tokens) + len(pieces))
        tokens += [(piece, kind.NORMAL) for piece in pieces]
    spellings = [text.replace(" ", "▁") for text, _ in tokens]
    assert len(set(spellings)) == len(spellings), "Each piece must differ from every other token."

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(TRAINED_WINDOW)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_head_count_kv(1)
    writer.add_rope_dimension_count(WIDTH)
    writer.add_rope_freq_base(10_000)
    writer.add_layer_norm_rms_eps(1e-9)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(spellings)
    writer.add_token_types([each for _, each in tokens])
    writer.add_token_scores([-float(rank) for rank in range(len(tokens))])
    writer.add_bos_token_id(CONTROLS.index("<s>"))
    writer.add_eos_token_id(CONTROLS.index(END))
    writer.add_add_space_prefix(False)
    for name, weights in _weights(spellings, said).items():
        writer.add_tensor(f"{name}.weight", weights.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _words():
    words = map(vocab.encoding().decode_single_token_bytes, range(WORDS))
    return [word.decode() for word in words if word.isascii() and word.decode().isprintable()]


def _weights(spellings, said):
    embedding = np.zeros((len(spellings), WIDTH))
    embedding[:, ANY] = 1
    output = np.zeros_like(embedding)
    query, key, value, nothing = np.zeros((4, WIDTH, WIDTH))
    # The last two dimensions turn slowest with position. With the key an eighth of a turn behind the query, a cue's
    # score falls steadily with its distance, and stays above the other tokens' zero for about 5,000 tokens.
    query[-2:, ANY] = SHARPNESS * math.sqrt(0.5)
    key[-2, IS_CUE] = SHARPNESS
    free = iter(range(IS_CUE + 1, WIDTH))
    for cue, pieces in said.items():
        own = next(free)
        heard = next(free)
        embedding[spellings.index(cue), [IS_CUE, own]] = 1
        value[heard, own] = math.sqrt(3 / WIDTH)  # undoes the norm of an embedding with three ones
        output[pieces[0], heard] = CERTAIN
        for piece, following in pairwise([*pieces, spellings.index(END)]):
            place = next(free)
            embedding[piece, place] = 1
            output[following, place] = 2 * CERTAIN  # a line that has begun goes on
    norms = dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), np.ones(WIDTH))
    feed_forward = dict.fromkeys(("blk.0.ffn_gate", "blk.0.ffn_up", "blk.0.ffn_down"), nothing)
    attention = {"blk.0.attn_q": query, "blk.0.attn_k": key, "blk.0.attn_v": value, "blk.0.attn_output": np.eye(WIDTH)}
    return {"token_embd": embedding, "output": output} | norms | feed_forward | attention

"""Programs on text and speech."""

import itertools

import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from support import null_cuda
from support.ordinary.common import labelled, ordinary, train

VOCABULARY = 96


def texts(*lengths):
    return [(torch.randint(VOCABULARY, (2, length)),) for length in lengths]


def small_gpt2(device):
    import transformers

    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_embd=64, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    return transformers.GPT2LMHeadModel(config).to(device)


def small_llama(device):
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=2, **sizes)
    return transformers.LlamaForCausalLM(config).to(device)


@ordinary()
def gpt2_in_float32(device):
    model = small_gpt2(device)
    return train(device, optim.AdamW(model.parameters()), lambda ids: model(ids, labels=ids).loss, texts(16))


@ordinary()
def gpt2_under_autocast_with_checkpointing(device):
    model = small_gpt2(device)
    model.gradient_checkpointing_enable()

    def loss_of(ids):
        with torch.autocast(device, torch.bfloat16):
            return model(ids, labels=ids, use_cache=False).loss

    return train(device, optim.AdamW(model.parameters(), fused=True), loss_of, texts(16))


@ordinary()
def bert_on_padded_batches_of_two_lengths(device):
    import transformers

    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=VOCABULARY, **sizes)).to(device)

    def loss_of(ids):
        return model(ids, attention_mask=(ids > 9).long(), labels=ids.masked_fill(ids % 3 > 0, -100)).loss

    return train(device, optim.AdamW(model.parameters()), loss_of, texts(12, 19))


@ordinary(replays=False)  # Adafactor reads each parameter's norm, and hands it to the next ops.
def t5_with_adafactor(device):
    import transformers

    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 1, "num_heads": 4, "decoder_start_token_id": 0}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(vocab_size=VOCABULARY, **sizes)).to(device)
    return train(device, optim.Adafactor(model.parameters()), lambda ids: model(ids, labels=ids).loss, texts(8))


@ordinary()
def llama_with_low_rank_adapters(device):
    model = small_llama(device).to(torch.bfloat16).requires_grad_(False)
    adapters = nn.ModuleList()
    for layer in model.model.layers:
        adapter = nn.Sequential(nn.Dropout(0.05), nn.Linear(64, 4, bias=False), nn.Linear(4, 64, bias=False))
        adapters.append(adapter.to(device))
        layer.self_attn.q_proj.register_forward_hook(
            lambda _, inputs, out, adapter=adapter: out + adapter(inputs[0].float()).to(out.dtype)
        )
    return train(device, optim.AdamW(adapters.parameters()), lambda ids: model(ids, labels=ids).loss, texts(16))


def generating(model, device, **options):
    for (ids,) in itertools.cycle(texts(5)):
        prompt = ids.to(device)
        with null_cuda.ending_generation():
            tokens = model.eval().generate(prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=3, **options)
        yield tokens.float().mean()


@ordinary()
def llama_generating_greedily(device):
    return generating(small_llama(device), device, do_sample=False, pad_token_id=0)


@ordinary()
def gpt2_sampling(device):
    return generating(small_gpt2(device), device, do_sample=True, top_k=20, top_p=0.9, temperature=0.8, pad_token_id=0)


@ordinary()
def encoder_with_a_padding_mask(device):
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), 2).to(device)

    def loss_of(x, labels):
        is_padding = torch.arange(12, device=device) > labels[:, None] + 4
        return F.cross_entropy(model(x, src_key_padding_mask=is_padding)[:, 0], labels)

    return train(device, optim.Adam(model.parameters()), loss_of, labelled(8, 4, 12, 32))


@ordinary()
def translation_with_label_smoothing(device):
    embed, model = nn.Embedding(VOCABULARY, 32, padding_idx=0), nn.Transformer(32, 2, 1, 1, 64, batch_first=True)
    parameters = nn.ModuleList([embed, model]).to(device).parameters()
    mask = model.generate_square_subsequent_mask(7, device=device)

    def loss_of(ids):
        logits = model(embed(ids), embed(ids[:, :-1]), tgt_mask=mask, tgt_is_causal=True) @ embed.weight.T
        return F.cross_entropy(logits.transpose(1, 2), ids[:, 1:], label_smoothing=0.1)

    return train(device, optim.Adam(parameters, betas=(0.9, 0.98), amsgrad=True), loss_of, texts(8))


@ordinary()
def flash_attention_with_dropout(device):
    project = nn.Linear(32, 96).to(device, torch.bfloat16)

    def loss_of(x):
        query, key, value = project(x.bfloat16()).view(2, 16, 3, 2, 16).permute(2, 0, 3, 1, 4)
        with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
            return F.scaled_dot_product_attention(query, key, value, dropout_p=0.1, is_causal=True).float().var()

    return train(device, optim.SGD(project.parameters()), loss_of, [(torch.randn(2, 16, 32),)])


@ordinary()
def lstm_with_a_carried_state(device):
    embed, lstm, head = nn.Embedding(VOCABULARY, 16), nn.LSTM(16, 16, 2, dropout=0.5), nn.Linear(16, VOCABULARY)
    model, state = nn.ModuleList([embed, lstm, head]).to(device), None
    optimizer = optim.ASGD(model.parameters())
    while True:
        ids = torch.randint(VOCABULARY, (5, 4)).to(device)
        out, state = lstm(embed(ids[:-1]), state and tuple(part.detach() for part in state))
        loss = F.cross_entropy(head(out).flatten(0, 1), ids[1:].flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.25)
        optimizer.step()
        yield loss.detach()


@ordinary()
def gru_on_packed_sequences(device):
    gru = nn.GRU(8, 8, batch_first=True, bidirectional=True).to(device)

    def loss_of(x):
        packed = nn.utils.rnn.pack_padded_sequence(x, torch.tensor([2, 4, 3]), batch_first=True, enforce_sorted=False)
        return gru(packed)[1].square().mean()

    return train(device, optim.Adam(gru.parameters()), loss_of, [(torch.randn(3, 4, 8),)])


@ordinary(replays=False)  # Ops that no graph may hold cut its step into pieces too short to capture.
def speech_with_ctc(device):
    model = nn.Sequential(nn.utils.parametrizations.weight_norm(nn.Conv1d(17, 24, 3)), nn.GLU(1), nn.Dropout()).to(
        device
    )
    window = torch.hann_window(32, device=device)

    def loss_of(sound, letters):
        spectrum = torch.stft(sound, 32, window=window, return_complex=True).abs().log1p()
        scores = model(spectrum).permute(2, 0, 1).log_softmax(2)
        return F.ctc_loss(scores, letters, torch.full((2,), len(scores)), torch.tensor([4, 3]))

    return train(
        device, optim.AdamW(model.parameters()), loss_of, [(torch.randn(2, 160), torch.randint(1, 12, (2, 4)))]
    )

"""The decoder as the paper writes it and tutorials code it: the reference for all fast code.

One grid per caption, and W_a a_i recomputed at every step. It reads the product's stored weights
by name and shares no code with it. The benchmark times it as the baseline.
"""

import math

import torch

PAD, START, END, UNKNOWN = range(4)


def affine(w, name, x):
    y = x @ w[f"decoder.{name}.weight"].T
    return y + w[f"decoder.{name}.bias"] if f"decoder.{name}.bias" in w else y


def start(w, grids):
    """From (captions, locations, channels): the annotation vectors, h_0 and c_0."""
    a = (grids.to(w["feature_mean"].dtype) - w["feature_mean"]) / w["feature_deviation"]
    h, c = (
        torch.tanh(affine(w, f"{f}.2", torch.tanh(affine(w, f"{f}.0", a.mean(1)))))
        for f in ("f_init_h", "f_init_c")
    )
    return a, h, c


def step(w, a, h, c, word, location=None):
    """One word. `location` makes attention hard; it may be "best". Returns log p, alpha, h, c."""
    if "decoder.f_att.v" in w:
        hidden = torch.tanh(affine(w, "f_att.W_a", a) + affine(w, "f_att.W_h", h).unsqueeze(1))
        alpha = torch.softmax(hidden @ w["decoder.f_att.v"], 1)
    else:
        alpha = torch.full_like(a[..., 0], 1 / a.shape[1])
    if location is None:
        z = (alpha.unsqueeze(2) * a).sum(1)
    else:
        z = a[torch.arange(len(a)), alpha.argmax(1) if isinstance(location, str) else location]
    if "decoder.f_beta.weight" in w:
        z = torch.sigmoid(affine(w, "f_beta", h)) * z

    Ey = w["decoder.E.weight"][word]
    i, f, o, g = (affine(w, "W", Ey) + affine(w, "U", h) + affine(w, "Z", z)).chunk(4, 1)
    c = torch.sigmoid(f) * c + torch.sigmoid(i) * torch.tanh(g)
    h = torch.sigmoid(o) * torch.tanh(c)

    deep = "decoder.L_h.weight" in w
    out = torch.tanh(Ey + affine(w, "L_h", h) + affine(w, "L_z", z)) if deep else h
    return torch.log_softmax(affine(w, "L_o", out), 1), alpha, h, c


def soft_loss(w, grids, captions, penalty, smoothing=0.0):
    """L_soft summed over captions, each a list of ids that ends with END.

    As in the tutorials, captions are sorted by length and a finished one leaves the batch.
    """
    order = sorted(range(len(captions)), key=lambda n: -len(captions[n]))
    captions = [[START, *captions[n]] for n in order]
    a, h, c = start(w, grids[order])
    loss, coverage = 0, torch.zeros_like(a[..., 0])
    for t in range(1, len(captions[0])):
        previous, target = torch.tensor([y[t - 1 : t + 1] for y in captions if len(y) > t]).T
        n = len(target)
        log_p, alpha, h, c = step(w, a[:n], h[:n], c[:n], previous)
        loss = loss - (1 - smoothing) * log_p[range(n), target].sum()
        loss = loss - smoothing * log_p.mean(1).sum()
        coverage = coverage + torch.nn.functional.pad(alpha, (0, 0, 0, len(captions) - n))
    return loss + penalty * ((1 - coverage) ** 2).sum()


def hard_log_probabilities(w, grid, caption, locations):
    """log p(s | a) and log p(y | s, a) for one caption and one location per word."""
    a, h, c = start(w, grid[None])
    log_p_s = log_p_y = 0
    for previous, target, s in zip([START, *caption], caption, locations, strict=False):
        log_p, alpha, h, c = step(w, a, h, c, torch.tensor([previous]), torch.tensor([s]))
        log_p_s, log_p_y = log_p_s + alpha[0, s].log(), log_p_y + log_p[0, target]
    return log_p_s, log_p_y


def beam_search(w, grid, width, max_steps, length_penalty, hard=False):
    """The best caption for one image, as ids."""
    a, h, c = start(w, grid[None])
    beams, scores, finished = [[START]], torch.zeros(1), []
    for t in range(max_steps):
        previous = torch.tensor([beam[-1] for beam in beams])
        grids = a.expand(len(beams), -1, -1)
        log_p, _, h, c = step(w, grids, h, c, previous, "best" if hard else None)
        log_p[:, [PAD, START, UNKNOWN] + [END] * (t == 0)] = -math.inf
        totals = (scores[:, None] + log_p.log_softmax(1)).flatten()
        scores, chosen = totals.topk(min(width - len(finished), int(totals.isfinite().sum())))
        parents, words = chosen // log_p.shape[1], chosen % log_p.shape[1]
        beams = [[*beams[p], y] for p, y in zip(parents.tolist(), words.tolist(), strict=True)]
        going = [n for n, beam in enumerate(beams) if beam[-1] != END]
        finished += [
            (scores[n] / (t + 1) ** length_penalty, beam[1:])
            for n, beam in enumerate(beams)
            if n not in going
        ]
        if not going:
            break
        beams, scores = [beams[n] for n in going], scores[going]
        h, c = h[parents[going]], c[parents[going]]
    return max(finished)[1] if finished else beams[0][1:]

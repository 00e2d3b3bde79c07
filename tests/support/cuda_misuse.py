"""What CUDA refuses, for support.forked to run in plain eager PyTorch."""

import ctypes
import os

import torch


def capturing():
    return torch.cuda.graph(torch.cuda.CUDAGraph())


def read_device_memory_on_the_host():
    ctypes.string_at(torch.ones(4).cuda().data_ptr(), 1)


def read_a_value_in_a_capture():
    x = torch.ones(4).cuda()
    with capturing():
        (x + 1)[0].item()


def make_a_handle_in_a_capture():
    x = torch.ones(4, 4).cuda()
    with capturing():
        (x + 1) @ x


def leave_a_stream_out_of_a_capture():
    x, side = torch.ones(4).cuda(), torch.cuda.Stream()
    with capturing():
        side.wait_stream(torch.cuda.current_stream())
        with side:
            x + 1


def replay_on_freed_memory():
    source, destination = (torch.empty(1 << 24, device="cuda") for _ in range(2))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        destination.copy_(source)
    del source
    torch.cuda.empty_cache()
    graph.replay()


def use_cuda_after_a_fork():
    x = torch.ones(4).cuda()
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        x.cpu()


def allocate_too_much():
    torch.empty(81 << 30, dtype=torch.uint8, device="cuda")

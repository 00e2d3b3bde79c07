"""Programs on images."""

import itertools

import torch
from torch import nn, optim
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from support.ordinary.common import labelled, ordinary, train


@ordinary()
def digits_with_loader_workers(device):
    features = [nn.Conv2d(1, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Dropout2d(0.25)]
    model = nn.Sequential(*features, nn.Flatten(), nn.Linear(8 * 6 * 6, 10), nn.LogSoftmax(1)).to(device)
    data = TensorDataset(torch.randn(64, 1, 16, 16), torch.randint(10, (64,)))
    loader = DataLoader(data, 8, shuffle=True, num_workers=2, pin_memory=True)
    return train(device, optim.Adadelta(model.parameters()), lambda x, y: F.nll_loss(model(x), y), loader)


@ordinary()
def residual_blocks_in_bfloat16(device):
    from torchvision.models.resnet import BasicBlock

    layers = [nn.Conv2d(3, 16, 3), BasicBlock(16, 16), BasicBlock(16, 16), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    model = nn.Sequential(*layers).to(device, memory_format=torch.channels_last)

    def loss_of(images, labels):
        with torch.autocast(device, torch.bfloat16):
            return F.cross_entropy(model(images.contiguous(memory_format=torch.channels_last)), labels)

    optimizer = optim.SGD(model.parameters(), 0.1, momentum=0.9, nesterov=True, weight_decay=1e-4)
    return train(device, optimizer, loss_of, labelled(16, 4, 3, 18, 18))


@ordinary()
def depthwise_blocks_with_stochastic_depth(device):
    from torchvision.models.efficientnet import MBConv, MBConvConfig

    block = MBConv(MBConvConfig(2, 3, 1, 8, 8, 1), 0.2, nn.BatchNorm2d)
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.Hardswish(), block, nn.AvgPool2d(7), nn.Flatten()).to(device)
    optimizer = optim.RMSprop(model.parameters(), momentum=0.9)
    return train(device, optimizer, lambda x, y: F.cross_entropy(model(x), y), labelled(8, 4, 3, 16, 16))


@ordinary()
def vision_transformer_with_a_grad_scaler(device):
    from torchvision.models import VisionTransformer

    model = VisionTransformer(16, 4, 1, 2, 32, 64, dropout=0.1, attention_dropout=0.1, num_classes=10).to(device)
    optimizer, scaler = optim.AdamW(model.parameters()), torch.amp.GradScaler(device)
    for images, labels in itertools.cycle(labelled(10, 4, 3, 16, 16)):
        optimizer.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = F.cross_entropy(model(images.to(device)), labels.to(device))
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        yield loss.detach()


@ordinary()
def adversarial_pair(device):
    maker = nn.Sequential(
        nn.ConvTranspose2d(8, 8, 4), nn.BatchNorm2d(8), nn.ReLU(True), nn.ConvTranspose2d(8, 1, 4, 2, 1)
    )
    judge = nn.Sequential(nn.utils.spectral_norm(nn.Conv2d(1, 8, 4, 2, 1)), nn.LeakyReLU(0.2, True), nn.Conv2d(8, 1, 4))
    makers, judges = (optim.Adam(net.to(device).parameters(), 2e-4, (0.5, 0.999)) for net in (maker, judge))

    def misjudged(images, is_real):
        verdict = judge(images).sigmoid()
        return F.binary_cross_entropy(verdict, torch.full_like(verdict, is_real))

    while True:
        fake = maker(torch.randn(4, 8, 1, 1, device=device)).tanh()
        judges.zero_grad()
        (misjudged(torch.rand(4, 1, 8, 8).to(device), 1) + misjudged(fake.detach(), 0)).backward()
        judges.step()
        makers.zero_grad()
        loss = misjudged(fake, 1)
        loss.backward()
        makers.step()
        yield loss.detach()


@ordinary()
def denoising_with_an_average_of_the_weights(device):
    down, up = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU()), nn.Conv2d(11, 3, 3, padding=1)
    model = nn.ModuleList([down, up]).to(device)
    average = optim.swa_utils.AveragedModel(model, multi_avg_fn=optim.swa_utils.get_ema_multi_avg_fn(0.99))
    kept = torch.linspace(0.999, 0.9, 50, device=device).cumprod(0)

    def loss_of(images):
        share = kept[torch.randint(50, (len(images), 1, 1, 1), device=device)]
        noise = torch.randn_like(images)
        noisy = share.sqrt() * images + (1 - share).sqrt() * noise
        return F.mse_loss(up(torch.cat([F.interpolate(down(noisy), scale_factor=2), noisy], 1)), noise)

    for loss in train(device, optim.AdamW(model.parameters()), loss_of, [(torch.rand(4, 3, 8, 8),)]):
        average.update_parameters(model)
        yield loss


@ordinary()
def segmentation(device):
    layers = [nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3, 2), nn.InstanceNorm2d(8, affine=True), nn.PReLU()]
    model = nn.Sequential(*layers, nn.Conv2d(8, 5, 1), nn.Upsample(scale_factor=2, mode="bilinear")).to(device)
    batches = [(torch.randn(2, 3, 12, 12), torch.randint(5, (2, 12, 12)))]
    return train(
        device, optim.NAdam(model.parameters()), lambda x, y: F.cross_entropy(model(x), y, ignore_index=4), batches
    )


@ordinary()
def spatial_transformer(device):
    locate, classify = nn.Linear(64, 6).to(device), nn.Linear(64, 10).to(device)

    def loss_of(images, labels):
        grid = F.affine_grid(locate(images.flatten(1)).view(-1, 2, 3), images.shape, align_corners=True)
        return F.cross_entropy(classify(F.grid_sample(images, grid, align_corners=True).flatten(1)), labels)

    optimizer = optim.Adamax([*locate.parameters(), *classify.parameters()])
    return train(device, optimizer, loss_of, labelled(10, 4, 1, 8, 8))


@ordinary()
def video_with_benchmarked_convolutions(device):
    layers = [nn.Conv3d(3, 4, 3), nn.BatchNorm3d(4), nn.ELU(), nn.MaxPool3d(2), nn.Dropout3d(), nn.AdaptiveAvgPool3d(1)]
    model = nn.Sequential(*layers, nn.Flatten()).to(device)
    optimizer = optim.RAdam(model.parameters())
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        yield from train(device, optimizer, lambda x, y: F.cross_entropy(model(x), y), labelled(4, 2, 3, 6, 6, 6))

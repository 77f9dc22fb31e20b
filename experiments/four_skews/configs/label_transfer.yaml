# Label skew on CIFAR-10 with frozen ImageNet backbones. The study does not describe its heads: ours is one dense layer.
extends: label_images.yaml
model: transfer
sweep.dataset: [{label: cifar10, data.name: cifar10}]
sweep.network:
  - {label: EfficientNetB0, model.backbone: timm/efficientnet_b0.ra_in1k}
  - {label: MobileNetV2, model.backbone: timm/mobilenetv2_100.ra_in1k}

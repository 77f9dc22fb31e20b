# Label skew on CIFAR-10 under FedAvg: the CNN beside frozen backbones, whose images are resized to 96 pixels.
extends: reduced_label.yaml
sweep.method: [{label: FedAvg}]
sweep.dataset: [{label: cifar10, data.name: cifar10}]
sweep.network:
  - {label: CNN, model: cnn}
  - {label: EfficientNetB0, model: {name: transfer, backbone: timm/efficientnet_b0.ra_in1k, size: 96}}
  - {label: MobileNetV2, model: {name: transfer, backbone: timm/mobilenetv2_100.ra_in1k, size: 96}}
  - {label: ResNet-18, model: {name: transfer, backbone: timm/resnet18.a1_in1k, size: 96}}

"""A user's script for onnxruntime.training. The test runs it on Fatwood too.

In the folder that it is given, it trains base.onnx in three ways and writes the losses.
"""

import json
import os
import sys

import numpy as np
import onnx
from onnxruntime.training import api, artifacts, onnxblock


class Penalised(onnxblock.Block):
    def __init__(self):
        super().__init__()
        self.loss = onnxblock.loss.CrossEntropyLoss()

    def build(self, logits):
        blocks = onnxblock.blocks
        squares = blocks.Pow(2.0)(blocks.Mul()(logits, blocks.Constant(0.3)()))
        return blocks.Add()(self.loss(logits), blocks.ReduceMean(keepdims=False)(squares))


class Whole(onnxblock.TrainingBlock):
    def __init__(self):
        super().__init__()
        self.losses = [onnxblock.loss.MSELoss(), onnxblock.loss.BCEWithLogitsLoss()]
        self.losses.append(onnxblock.loss.L1Loss())

    def build(self, output):
        add = onnxblock.blocks.Add()
        first, second, third = (loss(output) for loss in self.losses)
        return add(add(first, second), third), output


def batch(step, has_classes):
    generator = np.random.default_rng(step % 4)
    x = generator.standard_normal((6 + step % 2, 8), dtype=np.float32)
    return x, x[:, :3].argmax(1) if has_classes else (x[:, :3] > 0).astype(np.float32)


def train(name, model, optimizer, state, has_classes):
    losses = []
    for step in range(20):
        optimizer.set_learning_rate(0.04 - step / 1000)
        result = model.train()(*batch(step, has_classes))
        losses.append(float(np.ravel(result[0] if isinstance(result, tuple) else result)[0]))
        optimizer.step()
        model.lazy_reset_grad()
        if step == 9:
            state.properties["step"], state.properties["name"] = step, name
            api.CheckpointState.save_checkpoint(state, f"{name}/halfway", True)
    result = model.eval()(*batch(0, has_classes))
    model.export_model_for_inferencing(f"{name}/tuned.onnx", ["logits"])
    return [*losses, float(np.ravel(result[0] if isinstance(result, tuple) else result)[0])]


def main():
    os.chdir(sys.argv[1])
    base, curves = onnx.load("base.onnx"), {}
    names = [each.name for each in base.graph.initializer]
    clip = onnxblock.optim.ClipGradNorm(0.5)
    for name, (loss, optimizer) in {
        "plain": (artifacts.LossType.CrossEntropyLoss, artifacts.OptimType.AdamW),
        "composed": (Penalised(), onnxblock.optim.AdamW(weight_decay=0.5, clip_grad=clip)),
    }.items():
        os.mkdir(name)
        artifacts.generate_artifacts(base, names[1:], names[:1], loss, optimizer, name)
        state = api.CheckpointState.load_checkpoint(f"{name}/checkpoint")
        model = api.Module(f"{name}/training_model.onnx", state, f"{name}/eval_model.onnx")
        stepper = api.Optimizer(f"{name}/optimizer_model.onnx", model)
        curves[name] = train(name, model, stepper, state, True)

    os.mkdir("blocks")
    whole, adamw = Whole(), onnxblock.optim.AdamW(bias_correction=False, eps=1e-3)
    for name in names:
        whole.requires_grad(name)
    with onnxblock.base(base):
        whole("logits")
    with onnxblock.empty_base(17):
        adamw(whole.parameters())
    protos = [*whole.to_model_proto(), adamw.to_model_proto()]
    for proto, name in zip(protos, ("train", "eval", "step"), strict=True):
        onnx.save(proto, f"blocks/{name}.onnx")
    onnxblock.save_checkpoint(whole.parameters(), "blocks/checkpoint")
    state = api.CheckpointState.load_checkpoint("blocks/checkpoint")
    model = api.Module("blocks/train.onnx", state, "blocks/eval.onnx")
    curves["blocks"] = train(
        "blocks", model, api.Optimizer("blocks/step.onnx", model), state, False
    )
    with open("losses.json", "w") as file:
        json.dump(curves, file)


if __name__ == "__main__":
    main()

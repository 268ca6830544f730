using System;
using static Fatwood.Native;

namespace Fatwood;

/// <summary>Runs training and eval steps on the weights of a checkpoint.</summary>
public sealed unsafe class TrainingModule : IDisposable {
  internal readonly ModuleHandle Handle;

  /// <summary>From the paths of the programs that <c>generate_artifacts</c> wrote.</summary>
  public TrainingModule(string train, CheckpointState state, string? eval = null) {
    using var turn = new Turn(state.Handle);
    Check(fatwood_module_create(turn.Text(train), state.Handle, turn.TextOrNull(eval), null,
                                out Handle));
  }

  /// <summary>Those of the training step, or of the eval step.</summary>
  public string[] InputNames(bool training = true) {
    using var turn = new Turn(Handle);
    Check(fatwood_module_input_names(Handle, training ? 1 : 0, out byte * *names, out nint count));
    return Texts(names, count);
  }

  /// <summary>The same for its outputs.</summary>
  public string[] OutputNames(bool training = true) {
    using var turn = new Turn(Handle);
    Check(fatwood_module_output_names(Handle, training ? 1 : 0, out byte * *names, out nint count));
    return Texts(names, count);
  }

  /// <summary>Adds to the gradients. The first output is the loss.</summary>
  public Tensor[] TrainStep(params ReadOnlySpan<Tensor> inputs) {
    using var turn = new Turn(Handle);
    Check(fatwood_module_train_step(Handle, turn.Views(inputs), inputs.Length, out View * outputs,
                                    out nint count));
    return Tensor.CopiesOf(outputs, count);
  }

  /// <summary>Changes nothing. The first output is the loss.</summary>
  public Tensor[] EvalStep(params ReadOnlySpan<Tensor> inputs) {
    using var turn = new Turn(Handle);
    Check(fatwood_module_eval_step(Handle, turn.Views(inputs), inputs.Length, out View * outputs,
                                   out nint count));
    return Tensor.CopiesOf(outputs, count);
  }

  /// <summary>For an external loss: one gradient for each output that has one.</summary>
  public void Backward(params ReadOnlySpan<Tensor> gradients) {
    using var turn = new Turn(Handle);
    Check(fatwood_module_backward(Handle, turn.Views(gradients), gradients.Length));
  }

  /// <summary>For an input that the artifacts list in <c>requires_grad</c>.</summary>
  public Tensor InputGradient(string name) {
    using var turn = new Turn(Handle);
    Check(fatwood_module_input_gradient(Handle, turn.Text(name), out View gradient));
    return Tensor.CopyOf(gradient);
  }

  /// <summary>Has the next training step replace the gradients.</summary>
  public void LazyResetGrad() {
    using var turn = new Turn(Handle);
    Check(fatwood_module_lazy_reset_grad(Handle));
  }

  /// <summary>Writes a program. With no names, it has all the outputs but the loss.</summary>
  public void ExportForInference(string path, params string[] outputNames) {
    using var turn = new Turn(Handle);
    Check(fatwood_module_export(Handle, turn.Text(path), turn.Texts(outputNames),
                                outputNames.Length));
  }

  /// <summary>An optimizer that was made from it keeps what it needs.</summary>
  public void Dispose() => Turn.Dispose(Handle);
}

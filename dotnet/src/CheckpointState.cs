using System;
using static Fatwood.Native;

namespace Fatwood;

/// <summary>The weights, gradients, optimizer state and properties of one training run.</summary>
public sealed unsafe class CheckpointState : IDisposable {
  internal readonly CheckpointHandle Handle;

  private CheckpointState(string path) {
    using var held = new Arguments();
    Check(fatwood_checkpoint_load(held.Text(path), out Handle));
  }

  /// <summary>Reads a checkpoint, from any platform.</summary>
  public static CheckpointState Load(string path) => new(path);

  /// <summary>The names of its parameters.</summary>
  public string[] ParameterNames {
    get {
      using var turn = new Turn(Handle);
      Check(fatwood_checkpoint_parameter_names(Handle, out byte** names, out nint count));
      return Texts(names, count);
    }
  }

  /// <summary>
  /// To resume exactly, include the optimizer's state. A failure leaves the previous file.
  /// </summary>
  public void Save(string path, bool includeOptimizerState) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_save(Handle, turn.Text(path), includeOptimizerState ? 1 : 0));
  }

  /// <summary>Dropout and the like follow from it, and from the number of steps taken.</summary>
  public void SetSeed(long seed) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_set_seed(Handle, seed));
  }

  /// <summary>A copy of a parameter or a buffer.</summary>
  public Tensor GetParameter(string name) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_get_parameter(Handle, turn.Text(name), out View data));
    return Tensor.CopyOf(data);
  }

  /// <summary>A copy of its gradient.</summary>
  public Tensor GetGradient(string name) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_get_gradient(Handle, turn.Text(name), out View gradient));
    return Tensor.CopyOf(gradient);
  }

  /// <summary>Copies <paramref name="data"/> into it.</summary>
  public void SetParameter(string name, Tensor data) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_set_parameter(Handle, turn.Text(name), turn.Views([data])));
  }

  /// <summary>Properties are the caller's own values, such as the epoch.</summary>
  public bool HasProperty(string name) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_has_property(Handle, turn.Text(name), out int found));
    return found != 0;
  }

  /// <summary>A property that is an integer.</summary>
  public long GetLong(string name) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_get_int(Handle, turn.Text(name), out long value));
    return value;
  }

  /// <summary>Sets one.</summary>
  public void SetProperty(string name, long value) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_set_int(Handle, turn.Text(name), value));
  }

  /// <summary>A property that is a real number.</summary>
  public double GetDouble(string name) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_get_float(Handle, turn.Text(name), out double value));
    return value;
  }

  /// <summary>Sets one.</summary>
  public void SetProperty(string name, double value) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_set_float(Handle, turn.Text(name), value));
  }

  /// <summary>A property that is text.</summary>
  public string GetString(string name) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_get_string(Handle, turn.Text(name), out byte * value));
    return Text(value);
  }

  /// <summary>Sets one.</summary>
  public void SetProperty(string name, string value) {
    using var turn = new Turn(Handle);
    Check(fatwood_checkpoint_set_string(Handle, turn.Text(name), turn.Text(value)));
  }

  /// <summary>A module that was made from it keeps what it needs.</summary>
  public void Dispose() => Turn.Dispose(Handle);
}

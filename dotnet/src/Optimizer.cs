using System;
using static Fatwood.Native;

namespace Fatwood;

/// <summary>Updates a module's parameters. Its own state is in the module's checkpoint.</summary>
public sealed unsafe class Optimizer : IDisposable {
  internal readonly OptimizerHandle Handle;

  /// <summary>From the path of the optimizer's program.</summary>
  public Optimizer(string path, TrainingModule module) {
    using var turn = new Turn(module.Handle);
    Check(fatwood_optimizer_create(turn.Text(path), module.Handle, out Handle));
  }

  /// <summary>That of the next step.</summary>
  public double LearningRate {
    get {
      using var turn = new Turn(Handle);
      Check(fatwood_optimizer_get_learning_rate(Handle, out double rate));
      return rate;
    }
    set {
      using var turn = new Turn(Handle);
      Check(fatwood_optimizer_set_learning_rate(Handle, value));
    }
  }

  /// <summary>Applies the gradients.</summary>
  public void Step() {
    using var turn = new Turn(Handle);
    Check(fatwood_optimizer_step(Handle));
  }

  /// <summary>A scheduler that was made from it keeps what it needs.</summary>
  public void Dispose() => Turn.Dispose(Handle);
}

/// <summary>Raises the learning rate from 0 over a warm-up, and then follows a schedule.</summary>
public sealed class LRScheduler : IDisposable {
  private readonly SchedulerHandle handle;

  private LRScheduler(int status, SchedulerHandle handle) {
    Check(status);
    this.handle = handle;
  }

  /// <summary>Lowers it to 0 along a line.</summary>
  public static LRScheduler Linear(Optimizer optimizer, long warmupSteps, long totalSteps,
                                   double rate) {
    using var turn = new Turn(optimizer.Handle);
    return new(fatwood_scheduler_create_linear(optimizer.Handle, warmupSteps, totalSteps, rate,
                                               out var made),
               made);
  }

  /// <summary>Lowers it along half a cosine.</summary>
  public static LRScheduler Cosine(Optimizer optimizer, long warmupSteps, long totalSteps,
                                   double rate) {
    using var turn = new Turn(optimizer.Handle);
    return new(fatwood_scheduler_create_cosine(optimizer.Handle, warmupSteps, totalSteps, rate,
                                               out var made),
               made);
  }

  /// <summary>Keeps it.</summary>
  public static LRScheduler Constant(Optimizer optimizer, long warmupSteps, double rate) {
    using var turn = new Turn(optimizer.Handle);
    return new(fatwood_scheduler_create_constant(optimizer.Handle, warmupSteps, rate, out var made),
               made);
  }

  /// <summary>Sets the rate for the number of steps that the optimizer has taken.</summary>
  public void Step() {
    using var turn = new Turn(handle);
    Check(fatwood_scheduler_step(handle));
  }

  /// <summary>Frees it.</summary>
  public void Dispose() => Turn.Dispose(handle);
}

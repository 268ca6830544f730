using System.Runtime.InteropServices;
using static Fatwood.Native;

namespace Fatwood;

/// <summary>A native object. It is freed once it is disposed and no call is using it.</summary>
internal abstract class Handle() : SafeHandle
(0, ownsHandle: true) {
  public override bool IsInvalid => handle == 0;

  protected abstract void Free();

  protected sealed override bool ReleaseHandle() {
    Free();
    return true;
  }
}

internal sealed class ProgramHandle : Handle {
  protected override void Free() => fatwood_program_free(handle);
}

internal sealed class OutputsHandle : Handle {
  protected override void Free() => fatwood_outputs_free(handle);
}

internal sealed class BatcherHandle : Handle {
  protected override void Free() => fatwood_batcher_free(handle);
}

internal sealed class RequestHandle : Handle {
  protected override void Free() => fatwood_request_free(handle);
}

internal sealed class CheckpointHandle : Handle {
  protected override void Free() => fatwood_checkpoint_free(handle);
}

internal sealed class ModuleHandle : Handle {
  protected override void Free() => fatwood_module_free(handle);
}

internal sealed class OptimizerHandle : Handle {
  protected override void Free() => fatwood_optimizer_free(handle);
}

internal sealed class SchedulerHandle : Handle {
  protected override void Free() => fatwood_scheduler_free(handle);
}

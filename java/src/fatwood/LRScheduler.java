package fatwood;

import java.lang.foreign.MemorySegment;
import java.util.function.Function;

/** Raises an optimizer's learning rate from 0 over a warm-up, and then follows a schedule. */
public abstract sealed class LRScheduler
    extends Handle permits ConstantLRScheduler, CosineLRScheduler, LinearLRScheduler {
  LRScheduler(Function<Call, MemorySegment> create) {
    super("scheduler", false, create);
  }

  /** Sets the rate for the number of steps that the optimizer has taken. */
  public void step() {
    check("scheduler_step", this);
  }
}

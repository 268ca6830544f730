package fatwood;

/** Raises the learning rate from 0 over the warm-up, and then keeps it. */
public final class ConstantLRScheduler extends Handle {
  public ConstantLRScheduler(Optimizer optimizer, long warmupSteps, double rate) {
    super("scheduler", false,
        call -> call.pointer("scheduler_create_constant", optimizer, warmupSteps, rate));
  }

  /** Sets the rate for the number of steps that the optimizer has taken. */
  public void step() {
    check("scheduler_step", this);
  }
}

package fatwood;

/** Raises the learning rate from 0 over the warm-up, and then keeps it. */
public final class ConstantLRScheduler extends LRScheduler {
  public ConstantLRScheduler(Optimizer optimizer, long warmupSteps, double rate) {
    super(call -> call.pointer("scheduler_create_constant", optimizer, warmupSteps, rate));
  }
}

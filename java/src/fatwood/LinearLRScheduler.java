package fatwood;

/** Raises the learning rate from 0 over the warm-up, and then lowers it to 0. */
public final class LinearLRScheduler extends LRScheduler {
  public LinearLRScheduler(Optimizer optimizer, long warmupSteps, long totalSteps, double rate) {
    super(
        call -> call.pointer("scheduler_create_linear", optimizer, warmupSteps, totalSteps, rate));
  }
}

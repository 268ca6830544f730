package fatwood;

/** Raises the learning rate from 0 over the warm-up, and then lowers it along half a cosine. */
public final class CosineLRScheduler extends LRScheduler {
  public CosineLRScheduler(Optimizer optimizer, long warmupSteps, long totalSteps, double rate) {
    super(
        call -> call.pointer("scheduler_create_cosine", optimizer, warmupSteps, totalSteps, rate));
  }
}

package fatwood;

/** Raises the learning rate from 0 over the warm-up, and then lowers it along half a cosine. */
public final class CosineLRScheduler extends Handle {
  public CosineLRScheduler(Optimizer optimizer, long warmupSteps, long totalSteps, double rate) {
    super("scheduler", false,
        call -> call.pointer("scheduler_create_cosine", optimizer, warmupSteps, totalSteps, rate));
  }

  /** Sets the rate for the number of steps that the optimizer has taken. */
  public void step() {
    check("scheduler_step", this);
  }
}

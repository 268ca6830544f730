package fatwood;

import static java.lang.foreign.ValueLayout.JAVA_DOUBLE;

import java.nio.file.Path;

/** Updates a module's parameters. Its own state is kept in the module's checkpoint. */
public final class Optimizer extends Handle {
  public Optimizer(Path path, TrainingModule module) {
    super("optimizer", false, call -> call.pointer("optimizer_create", path, module));
  }

  public void step() {
    check("optimizer_step", this);
  }

  public double learningRate() {
    return with(call -> call.get("optimizer_get_learning_rate", this).get(JAVA_DOUBLE, 0));
  }

  public void setLearningRate(double rate) {
    check("optimizer_set_learning_rate", this, rate);
  }
}

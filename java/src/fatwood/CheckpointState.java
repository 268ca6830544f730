package fatwood;

import static java.lang.foreign.ValueLayout.JAVA_DOUBLE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.nio.file.Path;
import java.util.List;

/** The weights, gradients, optimizer state and properties of one training run. */
public final class CheckpointState extends Handle {
  private CheckpointState(Path path) {
    super("checkpoint", false, call -> call.pointer("checkpoint_load", path));
  }

  public static CheckpointState load(Path path) {
    return new CheckpointState(path);
  }

  /** To resume exactly, include the optimizer's state. A failure leaves the previous file. */
  public void save(Path path, boolean includeOptimizerState) {
    check("checkpoint_save", this, path, includeOptimizerState);
  }

  public void setSeed(long seed) {
    check("checkpoint_set_seed", this, seed);
  }

  public List<String> parameterNames() {
    return with(call -> call.names("checkpoint_parameter_names", this));
  }

  public Tensor parameter(String name) {
    return with(call -> Tensor.copyOf(call.get("checkpoint_get_parameter", this, name)));
  }

  public Tensor gradient(String name) {
    return with(call -> Tensor.copyOf(call.get("checkpoint_get_gradient", this, name)));
  }

  public void setParameter(String name, Tensor data) {
    check("checkpoint_set_parameter", this, name, new Tensor[] {data});
  }

  public boolean hasProperty(String name) {
    return with(call -> call.get("checkpoint_has_property", this, name).get(JAVA_INT, 0) != 0);
  }

  public long getLong(String name) {
    return with(call -> call.get("checkpoint_get_int", this, name).get(JAVA_LONG, 0));
  }

  public double getDouble(String name) {
    return with(call -> call.get("checkpoint_get_float", this, name).get(JAVA_DOUBLE, 0));
  }

  public String getString(String name) {
    return with(call -> Call.text(call.pointer("checkpoint_get_string", this, name)));
  }

  public void setProperty(String name, long value) {
    check("checkpoint_set_int", this, name, value);
  }

  public void setProperty(String name, double value) {
    check("checkpoint_set_float", this, name, value);
  }

  public void setProperty(String name, String value) {
    check("checkpoint_set_string", this, name, value);
  }
}

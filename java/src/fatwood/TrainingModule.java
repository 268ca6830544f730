package fatwood;

import java.nio.file.Path;
import java.util.List;

/** Runs training and eval steps on the weights of a checkpoint. */
public final class TrainingModule extends Handle {
  /** {@code eval} may be null. The device is "cpu", "cuda" or "cuda:N". */
  public TrainingModule(Path train, CheckpointState state, Path eval, String device) {
    super("module", false,
        call -> call.pointer("module_create", train, state, eval, Libraries.prepare(device)));
  }

  public List<String> inputNames(boolean training) {
    return with(call -> call.names("module_input_names", this, training));
  }

  public List<String> outputNames(boolean training) {
    return with(call -> call.names("module_output_names", this, training));
  }

  /** The first output is the loss. The step adds to the gradients. */
  public List<Tensor> trainStep(Tensor... inputs) {
    return with(call -> call.tensors("module_train_step", this, inputs, (long) inputs.length));
  }

  public List<Tensor> evalStep(Tensor... inputs) {
    return with(call -> call.tensors("module_eval_step", this, inputs, (long) inputs.length));
  }

  /** For artifacts with an external loss: one gradient for each output that has one. */
  public void backward(Tensor... gradients) {
    check("module_backward", this, gradients, (long) gradients.length);
  }

  /** Has the next training step replace the gradients. */
  public void lazyResetGrad() {
    check("module_lazy_reset_grad", this);
  }

  /** Writes a {@link Program}. With no names, it has all the outputs but the loss. */
  public void exportForInference(Path path, String... outputNames) {
    check("module_export", this, path, outputNames, (long) outputNames.length);
  }
}

package fatwood;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_BYTE;
import static java.lang.foreign.ValueLayout.JAVA_INT;

import java.lang.foreign.MemorySegment;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;

/** An exported model. Threads may run it at once, and share its weights. */
public final class Program extends Handle {
  /** An input or an output. A size that varies is -1. */
  public record Port(String name, Tensor.Type type, List<Long> shape) {}

  private static final long PORT_BYTES = 32;

  private final List<Port> inputs = ports("program_inputs");
  private final List<Port> outputs = ports("program_outputs");

  private Program(Function<Call, MemorySegment> create) {
    super("program", true, create);
  }

  public static Program load(Path path) {
    return load(path, "cpu");
  }

  /** The device is "cpu", "cuda" or "cuda:N". */
  public static Program load(Path path, String device) {
    return new Program(call -> call.pointer("program_load", path, Libraries.prepare(device)));
  }

  /** From the bytes of a program's file. */
  public static Program load(byte[] file, String device) {
    return new Program(call
        -> call.pointer("program_load_buffer", call.arena.allocateFrom(JAVA_BYTE, file),
            (long) file.length, Libraries.prepare(device)));
  }

  /** The same program with buffers of its own, as they were at the load. */
  public Program session() {
    return new Program(call -> call.pointer("program_session", this));
  }

  /** The same, with the buffers as they are now. */
  public Program copy() {
    return new Program(call -> call.pointer("program_copy", this));
  }

  /** A new session with the weights of a checkpoint that was trained over the same base. */
  public Program withAdapter(Path checkpoint) {
    return new Program(call -> call.pointer("program_with_adapter", this, checkpoint));
  }

  /** This very session, as it is called through another entry point. */
  public Program entry(String name) {
    return new Program(call -> call.pointer("program_entry", this, name));
  }

  /** Gives its buffers the values that they had at the load. */
  public void reset() {
    check("program_reset", this);
  }

  public void saveSession(Path path) {
    check("program_save_session", this, path);
  }

  public void loadSession(Path path) {
    check("program_load_session", this, path);
  }

  public List<Port> inputs() {
    return inputs;
  }

  public List<Port> outputs() {
    return outputs;
  }

  /** By position. */
  public List<Tensor> run(Tensor... tensors) {
    return run(null, tensors);
  }

  /** By name. The result is in the order of {@link #outputs}. */
  public Map<String, Tensor> run(Map<String, Tensor> tensors) {
    String[] names = tensors.keySet().toArray(String[] ::new);
    List<Tensor> results =
        run(names, Arrays.stream(names).map(tensors::get).toArray(Tensor[] ::new));
    Map<String, Tensor> named = new LinkedHashMap<>();
    for (int i = 0; i < results.size(); ++i) {
      named.put(outputs.get(i).name(), results.get(i));
    }
    return named;
  }

  private List<Tensor> run(String[] names, Tensor[] tensors) {
    return with(call -> call.outputs("program_run", this, names, tensors, (long) tensors.length));
  }

  private List<Port> ports(String function) {
    return with(
        call -> call.items(PORT_BYTES, function, this).stream().map(Program::port).toList());
  }

  private static Port port(MemorySegment port) {
    return new Port(Call.text(port.get(ADDRESS, 0)),
        Tensor.Type.of(port.get(JAVA_INT, Tensor.TYPE)),
        Arrays.stream(Tensor.shapeOf(port)).boxed().toList());
  }
}

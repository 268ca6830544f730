package fatwood;

import static java.lang.foreign.ValueLayout.ADDRESS;
import static java.lang.foreign.ValueLayout.JAVA_DOUBLE;
import static java.lang.foreign.ValueLayout.JAVA_INT;
import static java.lang.foreign.ValueLayout.JAVA_LONG;

import fatwood.FatwoodException.Status;
import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemoryLayout;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;
import java.lang.ref.Reference;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.locks.Lock;

/** Calls of the C API. Their arguments' memory and handles stay valid until it is closed. */
@SuppressWarnings("restricted")
final class Call implements AutoCloseable {
  private static final Map<String, MethodHandle> FUNCTIONS = new ConcurrentHashMap<>();

  final Arena arena = Arena.ofConfined();
  private final List<Lock> locks = new ArrayList<>();

  /** Throws unless fatwood_NAME succeeds. */
  void check(String name, Object... arguments) {
    Object[] values = Arrays.stream(arguments).map(this::convert).toArray();
    int status = (int) invoke(name, JAVA_INT, values);
    Reference.reachabilityFence(arguments);
    if (status != 0) {
      Status[] known = Status.values();
      String message = text((MemorySegment) invoke("last_error", ADDRESS));
      Status kind = status <= known.length ? known[status - 1] : Status.FAILED;
      throw new FatwoodException(kind, message + Libraries.adviceOn(message));
    }
  }

  /** The same, for a function whose last argument receives its result. */
  MemorySegment get(String name, Object... arguments) {
    Object[] all = Arrays.copyOf(arguments, arguments.length + 1);
    MemorySegment result = arena.allocate(Tensor.BYTES, 8);
    all[arguments.length] = result;
    check(name, all);
    return result;
  }

  MemorySegment pointer(String name, Object... arguments) {
    return get(name, arguments).get(ADDRESS, 0);
  }

  /** For a function whose last two arguments receive an array and its length. */
  List<MemorySegment> items(long width, String name, Object... arguments) {
    Object[] all = Arrays.copyOf(arguments, arguments.length + 1);
    MemorySegment first = arena.allocate(ADDRESS);
    all[arguments.length] = first;
    long count = get(name, all).get(JAVA_LONG, 0);
    MemorySegment array = first.get(ADDRESS, 0).reinterpret(count * width);
    List<MemorySegment> items = new ArrayList<>();
    for (long i = 0; i < count; ++i) {
      items.add(array.asSlice(i * width, width));
    }
    return items;
  }

  List<String> names(String name, Object... arguments) {
    return items(8, name, arguments).stream().map(each -> text(each.get(ADDRESS, 0))).toList();
  }

  List<Tensor> tensors(String name, Object... arguments) {
    return items(Tensor.BYTES, name, arguments).stream().map(Tensor::copyOf).toList();
  }

  /** The same for a function that gives a fatwood_outputs. */
  List<Tensor> outputs(String name, Object... arguments) {
    MemorySegment results = pointer(name, arguments);
    try {
      return tensors("outputs_tensors", results);
    } finally {
      free("outputs", results);
    }
  }

  static String text(MemorySegment pointer) {
    return pointer.reinterpret(Long.MAX_VALUE).getString(0);
  }

  static void free(String kind, MemorySegment pointer) {
    invoke(kind + "_free", null, pointer);
  }

  /** That of a C string, or null. */
  MemorySegment address(String text) {
    return (MemorySegment) convert(text);
  }

  private Object convert(Object argument) {
    return switch (argument) {
      case null -> MemorySegment.NULL;
      case Boolean flag -> flag ? 1 : 0;
      case Path path -> convert(path.toString());
      case String text -> {
        if (text.indexOf(0) >= 0) {
          throw new IllegalArgumentException("A name or a string has the character 0.");
        }
        yield arena.allocateFrom(text);
      }
      case String[] texts -> {
        MemorySegment array = arena.allocate(ADDRESS, texts.length);
        for (int i = 0; i < texts.length; ++i) {
          array.setAtIndex(ADDRESS, i, address(texts[i]));
        }
        yield array;
      }
      case Tensor[] tensors -> {
        MemorySegment array = arena.allocate(Tensor.BYTES * tensors.length, 8);
        for (int i = 0; i < tensors.length; ++i) {
          tensors[i].describe(array.asSlice(i * Tensor.BYTES), arena);
        }
        yield array;
      }
      case Handle handle -> handle.use(locks);
      default -> argument;
    };
  }

  private static MemoryLayout layoutOf(Object value) {
    return switch (value) {
      case Integer _ -> JAVA_INT;
      case Long _ -> JAVA_LONG;
      case Double _ -> JAVA_DOUBLE;
      default -> ADDRESS;
    };
  }

  private static Object invoke(String name, MemoryLayout result, Object... values) {
    MethodHandle function = FUNCTIONS.get(name);
    if (function == null) {
      MemoryLayout[] layouts =
          Arrays.stream(values).map(Call::layoutOf).toArray(MemoryLayout[] ::new);
      FunctionDescriptor form = result == null ? FunctionDescriptor.ofVoid(layouts)
                                               : FunctionDescriptor.of(result, layouts);
      MemorySegment symbol = Libraries.cpu().find("fatwood_" + name).orElseThrow();
      FUNCTIONS.put(name, function = Linker.nativeLinker().downcallHandle(symbol, form));
    }
    try {
      return function.invokeWithArguments(values);
    } catch (RuntimeException | Error error) {
      throw error;
    } catch (Throwable error) {
      throw new AssertionError("C throws no checked exception.", error);
    }
  }

  @Override
  public void close() {
    locks.forEach(Lock::unlock);
    arena.close();
  }
}

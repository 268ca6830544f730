package fatwood;

import static java.lang.foreign.ValueLayout.JAVA_LONG;

import java.lang.foreign.Arena;
import java.lang.foreign.FunctionDescriptor;
import java.lang.foreign.Linker;
import java.lang.foreign.MemorySegment;
import java.lang.invoke.MethodHandle;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.MethodType;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicLong;
import java.util.function.Function;

/** A batcher's request, which completes a future when the native library says that it has ended. */
@SuppressWarnings("restricted")
final class Request extends Handle {
  private static final AtomicLong NUMBERS = new AtomicLong();
  private static final Map<Long, Request> WAITING = new ConcurrentHashMap<>();
  private static final Executor COLLECTORS =
      Executors.newCachedThreadPool(Thread.ofPlatform().daemon().name("fatwood answers").factory());
  private static final MemorySegment ON_DONE = callback();

  private final CompletableFuture<List<Tensor>> answer = new CompletableFuture<>();
  private boolean hasEnded;

  Request(Function<Call, MemorySegment> create) {
    super("request", true, create);
  }

  CompletableFuture<List<Tensor>> answer() {
    long number = NUMBERS.incrementAndGet();
    WAITING.put(number, this);
    check("request_on_done", this, ON_DONE, number);
    answer.whenComplete((_, _) -> withdraw());
    return answer;
  }

  private synchronized void withdraw() {
    if (!hasEnded) {
      check("request_cancel", this, null);
    }
  }

  private void collect() {
    synchronized (this) {
      hasEnded = true;
    }
    try (this) {
      answer.complete(with(call -> call.outputs("request_wait", this)));
    } catch (RuntimeException | Error error) {
      answer.completeExceptionally(error);
    }
  }

  // The caller's code must not run on the batcher's thread.
  private static void onDone(long number) {
    Request request = WAITING.remove(number);
    try {
      COLLECTORS.execute(request::collect);
    } catch (RuntimeException | Error error) { // One that left a callback would end the JVM.
      request.answer.completeExceptionally(error);
    }
  }

  private static MemorySegment callback() {
    try {
      MethodHandle method = MethodHandles.lookup().findStatic(
          Request.class, "onDone", MethodType.methodType(void.class, long.class));
      return Linker.nativeLinker().upcallStub(
          method, FunctionDescriptor.ofVoid(JAVA_LONG), Arena.global());
    } catch (ReflectiveOperationException error) {
      throw new AssertionError(error);
    }
  }
}

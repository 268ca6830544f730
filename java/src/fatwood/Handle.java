package fatwood;

import java.lang.foreign.MemorySegment;
import java.lang.ref.Cleaner;
import java.util.List;
import java.util.concurrent.locks.Lock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.Function;

/** A native object. Closing it waits for the calls that are using it. */
abstract class Handle implements AutoCloseable {
  private static final Cleaner CLEANER = Cleaner.create();

  private final ReentrantReadWriteLock lock = new ReentrantReadWriteLock();
  private final boolean isShared;
  private final Cleaner.Cleanable free;
  private MemorySegment pointer;

  /** Unless it is shared, threads take turns. */
  Handle(String kind, boolean isShared, Function<Call, MemorySegment> create) {
    MemorySegment made = with(create);
    this.pointer = made;
    this.isShared = isShared;
    this.free = CLEANER.register(this, () -> Call.free(kind, made));
  }

  static <T> T with(Function<Call, T> function) {
    try (Call call = new Call()) {
      return function.apply(call);
    }
  }

  static void check(String name, Object... arguments) {
    try (Call call = new Call()) {
      call.check(name, arguments);
    }
  }

  /** Takes its lock, and adds that to {@code held}. */
  final MemorySegment use(List<Lock> held) {
    Lock own = isShared ? lock.readLock() : lock.writeLock();
    own.lock();
    held.add(own);
    if (pointer == null) {
      throw new IllegalStateException("This " + getClass().getSimpleName() + " is closed.");
    }
    return pointer;
  }

  @Override
  public void close() {
    lock.writeLock().lock();
    try {
      pointer = null;
      free.clean();
    } finally {
      lock.writeLock().unlock();
    }
  }
}

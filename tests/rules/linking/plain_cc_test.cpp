#include <ATen/core/dispatch/Dispatcher.h>

#include "tests/expect.h"

int main() {
  for (const char* name : {"deep::answer", "plain::answer"}) {
    EXPECT(c10::Dispatcher::singleton().findSchemaOrThrow(name, "").typed<int64_t()>().call() ==
           42);
  }
}

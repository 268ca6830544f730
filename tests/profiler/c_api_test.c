#include <fatwood/profiler.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/expect.h"

int main(void) {
  fatwood_span span;
  fatwood_span_begin(&span, "before");
  EXPECT(fatwood_api_version() == FATWOOD_API_VERSION);

  fatwood_profile* profile = NULL;
  fatwood_profile_options options = {0};
  EXPECT(fatwood_profile_start(&options, &profile) == FATWOOD_INVALID_ARGUMENT);
  EXPECT(strstr(fatwood_last_error(), "sizeof"));
  options.size = sizeof options;
  options.mode = FATWOOD_PROFILE_NVTX;
  EXPECT(fatwood_profile_start(&options, &profile) == FATWOOD_NOT_BUILT);
  EXPECT(strstr(fatwood_last_error(), "--config=cuda"));
  // An older caller's struct ends sooner.
  options.size = offsetof(fatwood_profile_options, dump_path);
  EXPECT(fatwood_profile_start(&options, &profile) == FATWOOD_OK);

  EXPECT(fatwood_span_end(&span) == FATWOOD_OK);
  fatwood_span_begin(&span, "during");
  fatwood_mark("instant");
  fatwood_mark(NULL);
  EXPECT(fatwood_span_end(&span) == FATWOOD_OK && fatwood_span_end(&span) == FATWOOD_OK);
  EXPECT(fatwood_profile_stop(profile) == FATWOOD_OK);

  const char* text = NULL;
  EXPECT(fatwood_profile_summary(profile, &text) == FATWOOD_OK);
  EXPECT(strstr(text, "\nduring       1 ") && strstr(text, "instant") && !strstr(text, "before"));
  EXPECT(fatwood_profile_export(profile, "/no/such/folder/trace") == FATWOOD_CANNOT_ACCESS);
  EXPECT(fatwood_profile_export(NULL, "trace") == FATWOOD_INVALID_ARGUMENT);
  fatwood_profile_free(profile);
  fatwood_profile_free(NULL);
  return 0;
}

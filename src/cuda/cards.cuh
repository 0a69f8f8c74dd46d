/* Making a card current, and whether this build can use it. */
#pragma once

#include <cuda.h>
#include <cuda_runtime.h>

namespace rowkit {

/* Call it once, before any card is made current. */
cudaError_t find_driver_functions();

/* Makes a card current for a while. It then puts the thread's context back, and not its device: a thread that has no
 * context reports device 0, and setting that device would make a context there. */
class CurrentCard {
  public:
    CurrentCard() = default;
    ~CurrentCard() { leave(); }
    CurrentCard(const CurrentCard &) = delete;
    CurrentCard &operator=(const CurrentCard &) = delete;

    cudaError_t enter(int index);
    void leave();

  private:
    CUcontext previous = nullptr;
    bool has_changed = false;
};

/* True if this build has no kernels that the current card can run. */
bool lacks_code();

/* Writes what the build is for, such as "sm_80, sm_90". */
void list_architectures(char *text, size_t capacity);

} // namespace rowkit

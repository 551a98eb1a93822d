// Keeps the hooks in every loaded library while they are wanted.
#pragma once

namespace leakcheck {

// Also mends slots that something has set back. Returns false if the interpreter's malloc is another tool's hook.
bool patch_libraries();
void restore_libraries();

// For any thread at any time. It does nothing if the hooks are off or another thread is patching.
void patch_new_libraries() noexcept;

// Around a fork, so that the child inherits neither a half-made list nor the loader's lock.
void lock_patcher();
void unlock_patcher();

}  // namespace leakcheck

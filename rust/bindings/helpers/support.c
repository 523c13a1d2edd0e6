// SPDX-License-Identifier: GPL-2.0

#include <linux/debugfs.h>
#include <linux/hash.h>
#include <linux/irqflags.h>
#include <linux/module.h>
#include <linux/rhashtable.h>
#include <linux/sched/mm.h>
#include <linux/spinlock.h>
#include <linux/timer.h>
#include <linux/wait_bit.h>
#include <linux/workqueue.h>

#ifdef IPOIB_VERSION
MODULE_VERSION(IPOIB_VERSION);
#endif

const char *shim_this_module_name(void)
{
	return THIS_MODULE->name;
}

const char *shim_this_module_version(void)
{
	return THIS_MODULE->version ?: "";
}

unsigned int shim_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void shim_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

struct dentry *shim_debugfs_create_top_dir(const char *name)
{
	return debugfs_create_dir(name, NULL);
}

/* Looks the name up first, because debugfs would log an error about one that is taken. */
struct dentry *shim_debugfs_create_new_file(const char *name, struct dentry *parent, void *data,
					    const struct file_operations *fops)
{
	struct dentry *taken = debugfs_lookup(name, parent);

	if (IS_ERR_OR_NULL(taken))
		return debugfs_create_file(name, 0400, parent, data, fops);
	dput(taken);
	return ERR_PTR(-EEXIST);
}

void shim_debugfs_remove_entry(struct dentry *dentry)
{
	debugfs_remove(dentry);
}

bool shim_hard_irqs_disabled(void)
{
	return irqs_disabled();
}

/* Tests for interrupts and locks in one call from Rust, because the data path takes this lock. */
bool shim_spin_lock_bh_if_irqs_on(spinlock_t *lock)
{
	if (unlikely(irqs_disabled())) {
		spin_lock(lock);
		return false;
	}
	spin_lock_bh(lock);
	return true;
}

int shim_spin_trylock_bh(spinlock_t *lock)
{
	return spin_trylock_bh(lock);
}

void shim_spin_unlock_bh(spinlock_t *lock)
{
	spin_unlock_bh(lock);
}

bool shim_wait_var_event_timeout(void *var,
				 bool (*done)(const void *data),
				 const void *data, unsigned long timeout)
{
	return wait_var_event_timeout(var, done(data), timeout);
}

struct workqueue_struct *shim_alloc_named_workqueue(const char *name,
						    unsigned int flags)
{
	return alloc_workqueue("%s", flags, 0, name);
}

void shim_timer_reduce_from_now(struct timer_list *timer,
				unsigned long delay)
{
	timer_reduce(timer, jiffies + delay);
}

int shim_rhashtable_init(struct rhashtable *ht,
			 const struct rhashtable_params *params)
{
	return rhashtable_init(ht, params);
}

void *shim_rhashtable_lookup(struct rhashtable *ht, const void *key)
{
	return rhashtable_lookup(ht, key, ht->p);
}

static __always_inline int differs_16(struct rhashtable_compare_arg *arg,
				      const void *obj)
{
	const u64 *have = obj + arg->ht->p.key_offset;
	const u64 *want = arg->key;

	return have[0] != want[0] || have[1] != want[1];
}

/*
 * Multiply-shift hashing with a random odd multiplier, at a sixth of the cost of
 * jhash. The product's top bits depend on the whole key, and rhashtable takes
 * its bucket from the low bits, hence the byte swap.
 */
u32 shim_hash_16(const void *key, u32 len, u32 seed)
{
	u64 factor = (seed * GOLDEN_RATIO_64) | 1;
	const u64 *words = key;

	return swab64((rol64(words[0] * factor, 32) ^ words[1]) * factor);
}

/* A constant key length inlines the hash and the comparison. */
void *shim_rhashtable_lookup_16(struct rhashtable *ht, const void *key)
{
	static const struct rhashtable_params params = {
		.key_len = 16,
		.hashfn = shim_hash_16,
		.obj_cmpfn = differs_16,
	};

	return rhashtable_lookup_likely(ht, key, params);
}

int shim_rhashtable_insert_fast(struct rhashtable *ht,
				struct rhash_head *obj)
{
	return rhashtable_insert_fast(ht, obj, ht->p);
}

int shim_rhashtable_replace_fast(struct rhashtable *ht,
				 struct rhash_head *old,
				 struct rhash_head *obj)
{
	return rhashtable_replace_fast(ht, old, obj, ht->p);
}

int shim_rhashtable_remove_fast(struct rhashtable *ht,
				struct rhash_head *obj)
{
	return rhashtable_remove_fast(ht, obj, ht->p);
}

-- From some day on, the orders are counted every quarter of an hour.
EXEC jobs.sp_update_job @job_name = 'CountOrders', @enabled = 1,
    @schedule_interval_type = 'Minutes', @schedule_interval_count = 15, @schedule_start_time = '20990627 02:00:00.0000000';

IF NOT EXISTS (SELECT * FROM jobs.jobs WHERE enabled = 1 AND schedule_interval_type = 'Minutes'
               AND schedule_interval_count = 15 AND schedule_start_time = '2099-06-27T02:00:00')
    THROW 50001, 'The schedule should be saved.', 1;
GO
